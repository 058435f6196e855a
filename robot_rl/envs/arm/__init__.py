"""The built-in MuJoCo arm."""
