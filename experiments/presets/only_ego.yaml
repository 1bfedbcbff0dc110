# Im-Tex without the texture stack.
extends: avatar
module:
  model: {stack: false}
