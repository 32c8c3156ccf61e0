// Images that the user hands over, as opposed to a data set.
#pragma once

#include <variant>

#include "api/api.h"
#include "io/array.h"
#include "store/classifier.h"

namespace flashcaps::api {

// The path of an image file, a folder of them or a file of arrays; an image file's contents; or one or more images.
using Input = std::variant<Path, io::Bytes, io::Array>;

// images [names.size(),channels,height,width], on the CPU
using InputVisitor = std::function<void(const std::vector<std::string>& names, const at::Tensor& images)>;

// Throws if no image can be read.
void for_each_input_batch(const std::vector<Input>& inputs, const store::Classifier& classifier,
                          const DataOptions& reading, int64_t batch_size, const InputVisitor& visit);

}  // namespace flashcaps::api
