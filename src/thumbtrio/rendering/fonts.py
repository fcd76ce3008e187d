"""Where the system keeps its fonts. Not a user's own, so all users get the same thumbnail."""

FONT_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "/usr/share/X11/fonts"),
    *("/System/Library/Fonts", "/Library/Fonts"),
)
