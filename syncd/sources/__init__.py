"""Where patches are kept. Every kind of log follows the protocol in `base`."""
