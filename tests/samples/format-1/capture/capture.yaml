format_version: 1
fps: 5
ego:
  offset: 0.13333333333333333
