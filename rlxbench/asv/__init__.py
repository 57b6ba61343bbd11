"""The suite's base class and the plugin: the only code that touches asv's internals."""
