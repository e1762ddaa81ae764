// The page and the JSON keep a name as text. test/e2e/test_report.py opens the page in a browser.

// DEFINE: %{plan} = autoshard-opt %s --mesh dp=2,tp=3 --place '*.weight=S(0),S(1)' --place out0=R,R --quiet
// RUN: %{plan} --emit=html | FileCheck %s --check-prefix=PAGE --implicit-check-not='<b>' --implicit-check-not=http:
// PAGE: Content-Security-Policy" content="default-src 'none';
// PAGE: "tensors":{{\[\[\[}}"\u003c/script>\u003cb>\"&\ufffd.weight"]
// Ten columns on three ranks:
// PAGE: {"size":10,"axes":[1],"parts":{{\[}}[0,4],[4,4],[8,2]]}

// RUN: %{plan} --emit=json | FileCheck %s --check-prefix=JSON
// JSON: "version": 1,
// JSON: "</script><b>\"&\ufffd.weight": "S(0),S(1)"
// JSON: "summary": "Mesh {{.*}} </script><b>\"&\\xff.weight\u000a"
func.func @main(
    %w: tensor<6x10xf32> {autoshard.role = "parameter", autoshard.name = "</script><b>\22&\FF.weight"},
    %x: tensor<4x10xf32>) -> tensor<4x6xf32> {
  %y = "aten.linear"(%x, %w) {autoshard.module = "</script><b>\22&\FF"}
      : (tensor<4x10xf32>, tensor<6x10xf32>) -> tensor<4x6xf32>
  return %y : tensor<4x6xf32>
}
