# A target's sources must be known before the model is compiled, but the number of its C files depends on the
# model. So the target has a fixed list of slots in `folder`, and each includes one generated file or none.
# Included, this file sets `slots`. Run as a script, it also fills them with the files of the model `name`.
# Each of its compute `functions` has at most cost.UNITS files. The rest are interfaces, constants and runtime.
set(slots)
math(EXPR slot_count "12 * ${functions} + 11")
foreach(number RANGE 1 ${slot_count})
  list(APPEND slots "${folder}/slots/${number}.c")
endforeach()

if(CMAKE_SCRIPT_MODE_FILE)
  string(REGEX REPLACE "([[*?])" "[\\1]" literal_folder "${folder}")
  file(GLOB units RELATIVE "${folder}" "${literal_folder}/${name}_*.c")
  list(REMOVE_ITEM units "${name}_self_test.c")
  foreach(slot unit IN ZIP_LISTS slots units)
    if(NOT DEFINED slot)
      message(FATAL_ERROR "${folder} has more C files than there are slots. Remove those that are not aotxla's.")
    elseif(DEFINED unit)
      file(WRITE "${slot}" "#include \"../${unit}\"\n")
    else()
      file(WRITE "${slot}" "typedef int unused_slot;\n")
    endif()
  endforeach()
endif()
