"""Plans, isolation, parity, and the engines that they run on."""
