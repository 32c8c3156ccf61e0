#include "io/tensor.h"

#include <ATen/ATen.h>

#include <bit>

namespace flashcaps::io {
namespace {

static_assert(std::endian::native == std::endian::little);

const std::map<at::ScalarType, char>& kinds() {
  static const std::map<at::ScalarType, char> by_type{
      {at::kByte, 'u'},   {at::kUInt16, 'u'}, {at::kUInt32, 'u'},  {at::kUInt64, 'u'}, {at::kChar, 'i'},
      {at::kShort, 'i'},  {at::kInt, 'i'},    {at::kLong, 'i'},    {at::kHalf, 'f'},   {at::kFloat, 'f'},
      {at::kDouble, 'f'}, {at::kBool, 'b'},   {at::kBFloat16, 'B'}};
  return by_type;
}

}  // namespace

at::Tensor to_tensor(const Array& array) {
  if (array.type == ElementType{'u', 1}) {
    return at::from_blob(const_cast<char*>(array.data.view.data()), array.shape, array.strides, at::kByte)
        .clone(at::MemoryFormat::Contiguous);
  }
  // Copied as bytes, along one more axis, since the elements may be unaligned or in the other byte order.
  std::vector<int64_t> shape = array.shape;
  std::vector<int64_t> strides = array.strides;
  shape.push_back(array.type.width);
  strides.push_back(1);
  at::Tensor bytes = at::empty(shape, at::kByte);
  bytes.copy_(at::from_blob(const_cast<char*>(array.data.view.data()), shape, strides, at::kByte));
  if (array.type.big_endian) bytes = bytes.flip(-1);
  if (array.type.kind == 'b') return bytes.squeeze(-1) != 0;
  for (const auto& [type, kind] : kinds()) {
    if (kind == array.type.kind && std::cmp_equal(at::elementSize(type), array.type.width))
      return bytes.view(type).squeeze(-1);
  }
  throw Error("an array of text or objects cannot be used as numbers");
}

Array to_array(const at::Tensor& tensor) {
  const Bytes data{{static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()},
                   std::make_shared<at::Tensor>(tensor)};
  return dense_array({kinds().at(tensor.scalar_type()), tensor.element_size()}, tensor.sizes().vec(), data, "a tensor");
}

}  // namespace flashcaps::io
