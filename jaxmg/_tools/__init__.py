"""The ``jaxmg`` command, tuning and plots, which call the public routines as a user would."""
