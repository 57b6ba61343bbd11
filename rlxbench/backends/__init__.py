"""How each framework does the ops. Only a worker imports a framework's module."""
