// detect IMAGE.ppm: prints each box. It works on any target.
#include <fstream>
#include <iostream>

#include "detector.h"

int main(int count, char** words) try {
  std::ifstream file(count == 2 ? words[1] : "", std::ios::binary);
  std::string magic;
  int64_t width = 0, height = 0, brightest = 0;
  if (!(file >> magic >> width >> height >> brightest) || magic != "P6" || brightest != 255)
    throw std::runtime_error("give a binary PPM image with 8 bits a channel");

  const aitbuild::Model model(detector_api());
  aitbuild::Session session(model);
  std::vector<ait_tensor> inputs = {{nullptr, AIT_UINT8, 3, {height, width, 3}}};
  std::vector<ait_tensor> outputs = model.output_shapes(inputs);  // their bounds
  std::vector<char> pixels(height * width * 3);
  if (!file.ignore().read(pixels.data(), pixels.size())) throw std::runtime_error("the image is cut short");

  const int64_t most = outputs[0].shape[0];
  const auto image = model.allocate(pixels.size()), boxes = model.allocate(most * 4 * sizeof(float)),
             scores = model.allocate(most * sizeof(float)), labels = model.allocate(most * sizeof(int64_t));
  inputs[0].data = image.get(), outputs[0].data = boxes.get(), outputs[1].data = scores.get(), outputs[2].data = labels.get();
  model.copy(image.get(), pixels.data(), pixels.size());
  session.run(inputs, outputs);
  session.check();

  const int64_t found = session.result_shapes(outputs)[0].shape[0];
  std::vector<float> box(found * 4), score(found);
  std::vector<int64_t> label(found);
  model.copy(box.data(), boxes.get(), box.size() * sizeof(float));
  model.copy(score.data(), scores.get(), score.size() * sizeof(float));
  model.copy(label.data(), labels.get(), label.size() * sizeof(int64_t));
  for (int64_t i = 0; i < found; ++i) {
    std::cout << label[i] << ' ' << score[i];
    for (int side = 0; side < 4; ++side) std::cout << ' ' << box[4 * i + side];
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
