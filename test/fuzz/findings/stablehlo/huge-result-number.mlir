func.func @main(%x: i32) -> i32 {
  return %y#2147483648 : i32
}
