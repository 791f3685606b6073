"""The `cartwheel` command's verbs. Slow imports wait until one needs them."""
