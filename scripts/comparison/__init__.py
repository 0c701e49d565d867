"""The models of compare_with_tensorflow.py: SavedModels with inputs.npz and expected.npz beside them."""
