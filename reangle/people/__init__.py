"""Character meshes: procedural people, imported models, MakeHuman assets and SMPL people."""
