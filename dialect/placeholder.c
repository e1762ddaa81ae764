typedef int AsPlaceholder;
