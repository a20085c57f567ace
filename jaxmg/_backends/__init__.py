"""The backends, what each must offer, and the rule that picks one."""
