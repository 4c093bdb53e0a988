"""Looking at images: comparing them, identifying their resizer, previews and phases."""
