// Products in narrow, wide, integer and complex types.

func.func @main(%a: tensor<3x9xbf16>, %b: tensor<9x5xbf16>, %h: tensor<3x9xf16>, %q: tensor<3x9xi8>,
                %r: tensor<9x5xi8>, %z: tensor<3x9xcomplex<f32>>, %w: tensor<9xcomplex<f32>>,
                %start: tensor<3xcomplex<f32>>)
    -> (tensor<3x5xbf16>, tensor<3xf16>, tensor<3x5xi32>, tensor<3x5xi8>, tensor<3xcomplex<f32>>) {
  %ones = arith.constant dense<1.0> : tensor<3x5xbf16>
  %rough = linalg.matmul ins(%a, %b : tensor<3x9xbf16>, tensor<9x5xbf16>)
      outs(%ones : tensor<3x5xbf16>) -> tensor<3x5xbf16>
  %halves = arith.constant dense<0.5> : tensor<3xf16>
  %half = linalg.reduce { arith.addf } ins(%h : tensor<3x9xf16>) outs(%halves : tensor<3xf16>)
      dimensions = [1]
  %sevens = arith.constant dense<7> : tensor<3x5xi32>
  %wide = linalg.matmul ins(%q, %r : tensor<3x9xi8>, tensor<9x5xi8>)
      outs(%sevens : tensor<3x5xi32>) -> tensor<3x5xi32>
  %bytes = arith.constant dense<7> : tensor<3x5xi8>
  %wrapped = linalg.matmul ins(%q, %r : tensor<3x9xi8>, tensor<9x5xi8>)
      outs(%bytes : tensor<3x5xi8>) -> tensor<3x5xi8>
  %complex = linalg.matvec ins(%z, %w : tensor<3x9xcomplex<f32>>, tensor<9xcomplex<f32>>)
      outs(%start : tensor<3xcomplex<f32>>) -> tensor<3xcomplex<f32>>
  return %rough, %half, %wide, %wrapped, %complex
      : tensor<3x5xbf16>, tensor<3xf16>, tensor<3x5xi32>, tensor<3x5xi8>, tensor<3xcomplex<f32>>
}
