# autoshard_embed(TARGET SYMBOL FILE) compiles FILE into TARGET as the terminated string
# `const char SYMBOL[]`. In SYMBOL, what C does not allow becomes an underscore.

function(autoshard_embed target symbol source)
  string(MAKE_C_IDENTIFIER ${symbol} symbol)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} hex HEX)
  string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${hex}")
  set(output ${PROJECT_BINARY_DIR}/embedded/${symbol}.c)
  file(CONFIGURE OUTPUT ${output} CONTENT "const char ${symbol}[] = {${bytes}0};\n" @ONLY)
  target_sources(${target} PRIVATE ${output})
endfunction()
