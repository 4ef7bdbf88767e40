"""Planning: pure functions from a contract, a request and a device's capabilities to passes."""
