"""One module for each agent framework that `Shield.wrap` alone cannot reach. None loads until imported."""
