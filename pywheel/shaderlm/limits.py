"""Every limit on input, in one place. Past one comes a quick refusal that names it."""
