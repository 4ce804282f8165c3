"""The formulas that operators become, with a file for each subject."""
