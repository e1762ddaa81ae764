<plan version="1" mesh="a=3"><function name="main"><parameter name="l.{0-1}.w" placement="S(0)"/></function></plan>
