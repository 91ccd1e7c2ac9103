"""TD losses as pure functions of tensors."""
