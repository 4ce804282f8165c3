"""Run quantised models on the Systolite tensor processing unit."""
