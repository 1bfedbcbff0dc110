%YAML 1.2
---
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 100., 0., 160., 0., 105., 130., 0., 0., 1. ]
dist_coeffs: !!opencv-nd-matrix
   sizes: [ 4 ]
   dt: d
   data: [ -0.040000000000000001, 0.02, -0.002, 0. ]
resolution: !!opencv-nd-matrix
   sizes: [ 2 ]
   dt: i
   data: [ 320, 256 ]
