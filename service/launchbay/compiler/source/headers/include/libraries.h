// Plain types from host libraries' headers that kernels use too.
// One definition a line: a program gets the lines whose names it uses.
typedef float cufftReal;
typedef double cufftDoubleReal;
typedef float2 cufftComplex;
typedef double2 cufftDoubleComplex;
typedef float GLfloat;
typedef int GLint;
typedef unsigned int GLuint;
typedef unsigned char GLubyte;
