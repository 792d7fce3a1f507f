"""What every part of the controller runs on. It knows none of them."""
