"""What the user configures: asv.conf.json, profiles, rigs.toml, environment variables and options."""
