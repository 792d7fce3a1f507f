"""What every part runs on: informers, work queues, leader election, Events and configuration."""
