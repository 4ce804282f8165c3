"""What the testbenches share: the bench, drivers, monitors and models of neighbours."""
