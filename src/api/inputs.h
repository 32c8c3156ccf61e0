// Images that the user names on the command line, as opposed to a data set.
#pragma once

#include "api/api.h"
#include "train/classifier.h"

namespace flashcaps::api {

// images [names.size(),channels,height,width], on the CPU
using InputVisitor = std::function<void(const std::vector<std::string>& names, const at::Tensor& images)>;

// `paths` are image files, folders of them, and files of arrays. Throws if no image can be read.
void for_each_input_batch(const std::vector<Path>& paths, const train::Classifier& classifier, const Reading& reading,
                          int64_t batch_size, const InputVisitor& visit);

}  // namespace flashcaps::api
