"""`rlxbench remote`: running a command on other rigs, through the system's OpenSSH."""
