"""From images as they were read to what a network trains on: statistics, preprocessing, splits and augmentation."""
