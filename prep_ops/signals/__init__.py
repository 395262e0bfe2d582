"""The code that measures pictures. It knows nothing of stores."""
