// The format: two zero bytes, a byte for the type, one for the rank, each side in four bytes, then the values.
// All of it is big-endian.
#include "io/array_formats.h"

namespace flashcaps::io {

Array parse_idx(const Bytes& file, const std::string& name) {
  static const std::map<uint64_t, const char*> types{{0x08, "u1"},  {0x09, "i1"},  {0x0B, ">i2"},
                                                     {0x0C, ">i4"}, {0x0D, ">f4"}, {0x0E, ">f8"}};
  Cursor cursor(file, name);
  const auto type = types.find(cursor.number(3, true));
  if (type == types.end()) throw Error("{} is not an IDX file", name);
  std::vector<int64_t> shape(cursor.number(1));
  for (int64_t& side : shape) side = static_cast<int64_t>(cursor.number(4, true));
  return dense_array(parse_element_type(type->second), shape, cursor.rest(), name);
}

}  // namespace flashcaps::io
