"""Self-play on Connect Four, with action masks and a loop of your own.

Each player's turns form one trajectory: its next observation is the board at its next turn.
"""

import numpy as np
from gymnasium import spaces

from keras_duel import Agent

ROWS, COLUMNS, PARALLEL_GAMES = 6, 7, 64
LINES = np.array(
    [
        [(row + i * down) * COLUMNS + column + i * right for i in range(4)]
        for row, column in np.ndindex(ROWS, COLUMNS)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < ROWS and 0 <= column + 3 * right < COLUMNS
    ]
)


def get_masks(boards):
    """A board is flat, bottom row first, with 1 for the player to move and -1 for the other."""
    return boards[:, -COLUMNS:] == 0


def play_moves(boards, columns):
    """Returns the boards as the other player sees them, who has won, and which games are over."""
    games, boards = np.arange(len(boards)), boards.copy()
    heights = np.count_nonzero(boards.reshape(-1, ROWS, COLUMNS)[games, :, columns], axis=1)
    boards[games, heights * COLUMNS + columns] = 1
    has_won = (boards[:, LINES].sum(axis=2) == 4).any(axis=1)
    return -boards, has_won, has_won | boards.all(axis=1)


def train(agent):
    games, boards = np.arange(PARALLEL_GAMES), np.zeros((PARALLEL_GAMES, ROWS * COLUMNS), np.int8)
    previous_boards, previous_moves = boards, np.zeros(PARALLEL_GAMES, int)
    turn = 0
    while agent.steps < agent.config.total_steps:
        # Frequent random moves show the agent the positions that other opponents create.
        epsilon = max(0.5, 1 - 5 * agent.steps / agent.config.total_steps)
        moves = agent.act(boards, action_mask=get_masks(boards), epsilon=epsilon)
        next_boards, has_won, is_over = play_moves(boards, moves)
        # A move completes the opponent's transition and, if it ends the game, the mover's own.
        for player, rows, before, action, reward in (
            (1 - turn, boards.any(axis=1), previous_boards, previous_moves, -1.0 * has_won),
            (turn, is_over, boards, moves, 1.0 * has_won),
        ):
            if rows.any():
                agent.observe(
                    before[rows],
                    action[rows],
                    reward[rows],
                    next_boards[rows],
                    terminated=is_over[rows],
                    truncated=np.zeros(rows.sum(), bool),
                    action_mask=get_masks(before[rows]),
                    next_action_mask=get_masks(next_boards[rows]),
                    trajectory_id=2 * games[rows] + player,
                )
        previous_boards, previous_moves, turn = boards, moves, 1 - turn
        boards = np.where(is_over[:, None], 0, next_boards)
        if agent.steps >= 1_000:
            agent.update(PARALLEL_GAMES // 4)


def measure_win_rate(agent, game_count=1_000):
    """Plays against uniformly random moves. Each side starts half of the games."""
    win_count = 0
    for is_agent_turn in True, False:
        boards = np.zeros((game_count // 2, ROWS * COLUMNS), np.int8)
        while len(boards):
            moves = agent.act(boards, action_mask=get_masks(boards), epsilon=1.0 - is_agent_turn)
            boards, has_won, is_over = play_moves(boards, moves)
            win_count += is_agent_turn * has_won.sum()
            boards, is_agent_turn = boards[~is_over], not is_agent_turn
    return win_count / game_count


def main(steps=400_000, seed=0):
    board_space, move_space = (
        spaces.Box(-1, 1, (ROWS * COLUMNS,), np.int8),
        spaces.Discrete(COLUMNS),
    )
    # A low gamma prefers the quickest win.
    agent = Agent.from_spaces(
        board_space, move_space, masked=True, gamma=0.7, total_steps=steps, seed=seed
    )
    train(agent)
    print(f"Beats a random player in {measure_win_rate(agent):.1%} of 1,000 games")


if __name__ == "__main__":
    main()
