"""Predicting matrix products on GPUs that were never measured, from their data sheets."""
