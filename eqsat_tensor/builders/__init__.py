"""The functions that users build terms with, a file for each family. They check arguments and define no op."""
