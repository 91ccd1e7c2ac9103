"""Problems as users write them, each in its natural units and with a computable best policy."""

from benchmarks.problems.autoscaling import Autoscaling
from benchmarks.problems.battery import Battery
from benchmarks.problems.inventory import Inventory
from benchmarks.problems.pricing import Pricing

PROBLEMS = {problem.__name__: problem for problem in (Inventory, Autoscaling, Battery, Pricing)}
