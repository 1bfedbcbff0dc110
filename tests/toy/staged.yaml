stages:
  depth: {extends: toy.yaml, share: 1, module: {name: "my_method.py:Depth"}}
  paint: {extends: toy.yaml, share: 3, module: {name: "my_method.py:Paint"}}
