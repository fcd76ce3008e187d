"""Values and rules that every layer shares. Nothing here waits."""
