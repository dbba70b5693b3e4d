// The API reference is Swagger UI, from the package fastapi-swagger.

const domNode = document.body.appendChild(document.createElement("main"));
window.SwaggerUIBundle({ url: "openapi.json", domNode, deepLinking: true, validatorUrl: null });
