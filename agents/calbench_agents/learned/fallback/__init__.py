"""How a trained policy plays with strangers: the signs by which it notices one, and the script that then takes over."""
