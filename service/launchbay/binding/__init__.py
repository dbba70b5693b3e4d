"""Turns a request and its kernels' signatures into a plan, and refuses whatever can be refused without a device."""
