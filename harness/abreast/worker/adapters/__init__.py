"""One adapter per engine. Each imports its engine, so only a worker imports them."""
