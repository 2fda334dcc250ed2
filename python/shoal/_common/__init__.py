"""What every layer needs: errors, checks of arguments, messages, seeds and signals."""
