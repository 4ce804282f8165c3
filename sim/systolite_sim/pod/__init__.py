"""What a pod of training cores computes, and whether its flags leave a race."""
