"""Games as text and as pictures. These show every calendar, so they are for people, never for policies."""
