"""What abreast adds to vLLM through its plug-in interfaces. Imported only inside vLLM."""
