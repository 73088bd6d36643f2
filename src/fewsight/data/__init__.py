"""Reading images and labelled data sets, and sampling episodes from them."""
